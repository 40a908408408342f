"""Tree learners: a single tree, extremely randomized trees, boosting and an online forest."""
