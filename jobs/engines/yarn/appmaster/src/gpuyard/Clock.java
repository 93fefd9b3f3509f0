package gpuyard;

/** Epoch seconds that never jump, so that one value serves as a timestamp and for timeouts. */
final class Clock {
  private static final long START_MILLIS = System.currentTimeMillis();
  private static final long START_NANOS = System.nanoTime();

  private Clock() {}

  static double now() {
    return (START_MILLIS + (System.nanoTime() - START_NANOS) / 1_000_000) / 1000.0;
  }
}
