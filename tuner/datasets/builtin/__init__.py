"""The streams that come with the package: MNIST, NORB and generated ones."""
