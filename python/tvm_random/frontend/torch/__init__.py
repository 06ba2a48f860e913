"""The importer of `torch.export` programs, for Relax."""
