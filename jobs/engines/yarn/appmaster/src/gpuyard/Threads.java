package gpuyard;

final class Threads {
  interface Work {
    void run() throws Exception;
  }

  private Threads() {}

  /** If the work throws, the process exits rather than carry on half alive. */
  static void start(String name, Work work) {
    Runnable guarded =
        () -> {
          try {
            work.run();
          } catch (Throwable error) {
            error.printStackTrace();
            System.exit(1);
          }
        };
    new Thread(guarded, name).start();
  }
}
