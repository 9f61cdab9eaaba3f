"""`ncenet benchmark`: timing training and the commands beside baselines. It needs no data and no network."""
