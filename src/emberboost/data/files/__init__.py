"""Data files: CSV and its relatives, LibSVM, Parquet and Arrow, compressed or not. Importing this loads Arrow."""

from emberboost.data.files.cells import Conventions
from emberboost.data.files.reading import open_file
from emberboost.data.files.roles import DataFile, read_data_file, read_prediction_file

__all__ = ["Conventions", "DataFile", "open_file", "read_data_file", "read_prediction_file"]
