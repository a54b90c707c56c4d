salutation() { echo Hello; }
audience() { echo world; }
