"""From raw rows to the numbers that learners take."""
