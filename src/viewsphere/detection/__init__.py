"""From the hypotheses of any method to detections: the decision among the models and background."""
