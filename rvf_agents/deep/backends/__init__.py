"""Back ends that evaluate and train the same networks: autograd and compiled kernels."""
