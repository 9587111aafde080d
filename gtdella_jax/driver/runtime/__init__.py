"""Running the work: devices, batches, threads, hosts, memory, checkpoints and safe writes.

It knows nothing of models or methods, and imports only `logs` and the pure core.
"""
