"""What planning does differently for a GPU: the programs that it takes, their schedules, prices and layouts."""
