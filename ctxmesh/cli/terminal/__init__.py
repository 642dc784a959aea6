"""What the commands share: their options, and how they show things to a person."""
