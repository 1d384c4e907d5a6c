"""Whole jobs: typed settings in, a result out."""
