"""Data files: CSV and its relatives, LibSVM, Parquet and Arrow, compressed or not. Importing this loads Arrow."""

from emberboost.data.files.reading import open_file
from emberboost.data.files.roles import DataFile, open_to_predict, read_data_file, read_prediction_file
from emberboost.data.schema import Conventions

__all__ = ["Conventions", "DataFile", "open_file", "open_to_predict", "read_data_file", "read_prediction_file"]
