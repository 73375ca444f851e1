"""The networks of VITS. Their parameters have the published names, so that published weights load.

Sequences are `[batch, channels, time]`, masks are float `[batch, 1, time]`, and a speaker's embedding is
`[batch, channels, 1]`, or `None` in a model of one speaker.
"""
