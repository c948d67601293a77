"""The classic neuron as a convolution of powers."""
