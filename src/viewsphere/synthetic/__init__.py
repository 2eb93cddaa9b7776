"""Generated objects, clips and scenes with known poses."""
