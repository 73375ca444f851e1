"""Parts that several recipes share: the GAN step, optimizers, validation samples, metrics and output files."""
