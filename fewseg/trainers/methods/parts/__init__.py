"""What several methods share.

mixup     blending pairs of images
cutmix    pasting boxes between images
features  methods that read a network's inner features
ssl4mis   the loss weights of the SSL4MIS benchmark
"""
