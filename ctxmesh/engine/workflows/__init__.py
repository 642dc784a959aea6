"""This package runs workflows and planners on the engine, and forks, retries and signals their runs."""
