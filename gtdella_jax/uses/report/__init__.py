"""The user's page about a model. It imports `assess` and the layers below that."""
