"""The Trainer and the ReferenceModel: torchtitan's model, parallelism, packing, optimiser."""
