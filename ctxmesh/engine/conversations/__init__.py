"""Conversations: whose turn it is, the transcript, and handoff."""
