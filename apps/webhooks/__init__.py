"""This app tells applications, by signed HTTP requests, that a run has ended or needs a person."""
