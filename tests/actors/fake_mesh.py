"""A mesh whose ranks are actor objects in this process, so that no Monarch process starts."""

import pickle


class FakeMesh:
    def __init__(self, actor, size=1):
        self.size = size
        self.actors = [actor() for _ in range(size)]
        self.calls = []

    async def call(self, rank, endpoint, *arguments):
        self.calls.append((rank, endpoint, arguments))
        actor = self.actors[rank]
        method = getattr(type(actor), endpoint)._method
        # A concurrent endpoint wraps the function that was written.
        method = getattr(method, "__wrapped__", method)
        return pickle.loads(
            pickle.dumps(await method(actor, *pickle.loads(pickle.dumps(arguments))))
        )
