"""The engine and the worker on a simulated clock, broker and fleet, where one seed fixes everything that happens."""
