"""What the compiled backends share on the way from prepared steps to kernel calls."""
