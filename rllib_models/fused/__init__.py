"""The built-in grid networks on a CPU, with their backward passes written out.

They compute what the modules in `rllib_models.networks` compute, from the same weights, but spend
nothing on a grid's background and little on dispatch. Each pass is a function of `Weights` that
returns its output and a *pullback*. Given the output's gradient, which it may overwrite, the
pullback adds to the weights' gradients and returns the input's.
"""
