"""An actor that fails on request."""

import os
import time

from monarch.actor import endpoint

from rl.runtime.process import RoleActor


class UnrulyActor(RoleActor):
    @endpoint
    async def read(self, file):
        return file.read_text()

    @endpoint
    async def introduce(self):
        print("hello from", os.environ["WHO"], flush=True)
        return os.environ["WHO"]

    @endpoint
    async def throw(self, error):
        raise error

    @endpoint
    async def hang(self):
        time.sleep(600)

    @endpoint
    async def die(self):
        os._exit(7)
