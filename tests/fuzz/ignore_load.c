/* The library reports its loads for calls/ring.c. The other fuzzers link those reports to this. */
void ignore_load(const void *address);

void ignore_load(const void *address)
{
    (void)address;
}
