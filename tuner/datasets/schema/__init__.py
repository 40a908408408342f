"""What a user's table holds: cells, columns, labels and time order."""
