"""The second layer: it runs a learner over logs of any size, and keeps the model.

It has the ids, the batches, the files and the hosts. Start at `learn/intake.py`.
"""
