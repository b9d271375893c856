"""The simulator's versions of torch.cuda's functions and classes. Start with api.py."""
