"""The first layer: the maths, as pure functions over pytrees. Start at `learners`.

Nothing here knows of ids, files or progress, and all of it runs under `jit` and `vmap`.
"""
