"""Methods based on the gradients of the outputs with respect to the inputs."""
