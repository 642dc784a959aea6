"""This app speaks the A2A protocol: it calls A2A servers as agents, and serves teams and workflows to A2A clients."""
