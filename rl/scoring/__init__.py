"""Judges kernels: extract, compile, verify, time, reward. `judge.Judge` is the way in.

Three kinds of process take part. The caller's own runs the `Judge` and never loads torch. A
`verifier` holds the reference and decides. A `candidate` process runs one submission, confined.
"""
