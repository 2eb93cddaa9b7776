"""The ways of learning an object and searching for it. Each is whole in its folder."""
