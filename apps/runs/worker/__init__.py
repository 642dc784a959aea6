"""A worker process: it takes messages, commits steps, makes calls, and makes up for what others have lost."""
