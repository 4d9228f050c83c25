"""One module for each command. None imports PyTorch before its flags have been checked."""
