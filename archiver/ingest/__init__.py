"""The writing path: sources and samplers yield batches, and the pipeline converts, admits and stores each batch."""
