"""The workbench: simulations, studies and the use of a trained model."""
