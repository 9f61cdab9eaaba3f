"""What users see: terminal tables, comparisons of runs, the HTML report and exported folders."""
