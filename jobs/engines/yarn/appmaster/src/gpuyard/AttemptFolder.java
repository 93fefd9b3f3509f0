package gpuyard;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.io.OutputStream;
import java.util.EnumSet;
import java.util.Scanner;
import java.util.regex.Pattern;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.CreateFlag;
import org.apache.hadoop.fs.FileAlreadyExistsException;
import org.apache.hadoop.fs.FileContext;
import org.apache.hadoop.fs.Options.CreateOpts;
import org.apache.hadoop.fs.Options.Rename;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.permission.FsPermission;

/** Our side of the folder in HDFS: writes status.json, reads stop.json and advice.json. */
final class AttemptFolder {
  private static final long REFRESH_MILLIS = 5000;
  private static final long POLL_MILLIS = 1000;
  private static final int LAST_WRITE_TRIES = 60;
  private static final Pattern GRACE =
      Pattern.compile("\"grace_seconds\"\\s*:\\s*(\\d+(\\.\\d+)?([eE][-+]?\\d{1,2})?)");

  private final FileContext hdfs;
  private final Path status;
  private final Path draft;
  private final Path stopMarker;
  private final Path advice;
  private final Plan plan;
  private final Attempt attempt;
  private boolean closed;

  AttemptFolder(Configuration configuration, Plan plan, Attempt attempt) throws IOException {
    this.plan = plan;
    this.attempt = attempt;
    hdfs = FileContext.getFileContext(plan.folder, configuration);
    Path folder = new Path(plan.folder);
    status = new Path(folder, "status.json");
    draft = new Path(folder, ".status." + System.getenv("CONTAINER_ID"));
    stopMarker = new Path(folder, "stop.json");
    advice = new Path(folder, "advice.json");
  }

  /** Writes the first status. Returns false if another ApplicationMaster has done so. */
  boolean claim() throws IOException {
    try {
      write(Rename.NONE);
      return true;
    } catch (FileAlreadyExistsException taken) {
      hdfs.delete(draft, false);
      return false;
    }
  }

  /** Looks for the stop marker once before it returns, so a cancelled job asks for nothing. */
  void watch() {
    lookForStopMarker();
    Threads.start(
        "markers",
        () -> {
          while (attempt.stop() == null) {
            Thread.sleep(POLL_MILLIS);
            lookForStopMarker();
            lookForAdvice();
          }
        });
    Threads.start(
        "status",
        () -> {
          while (true) {
            attempt.awaitChange(REFRESH_MILLIS);
            publish();
          }
        });
  }

  synchronized void publishLast() throws InterruptedException {
    for (int tries = 1; !publish() && tries < LAST_WRITE_TRIES; tries++) {
      Thread.sleep(POLL_MILLIS);
    }
    closed = true;
  }

  private synchronized boolean publish() {
    try {
      if (!closed) {
        write(Rename.OVERWRITE);
      }
      return true;
    } catch (IOException error) {
      System.err.println("Could not write " + status + ": " + error);
      return false;
    }
  }

  private void write(Rename mode) throws IOException {
    byte[] content = (attempt.snapshot() + "\n").getBytes(UTF_8);
    EnumSet<CreateFlag> flags = EnumSet.of(CreateFlag.CREATE, CreateFlag.OVERWRITE);
    CreateOpts ownerOnly = CreateOpts.perms(new FsPermission((short) 0600));
    try (OutputStream output = hdfs.create(draft, flags, ownerOnly)) {
      output.write(content);
    }
    hdfs.rename(draft, status, mode);
  }

  private void lookForStopMarker() {
    try {
      // Opening a missing file would put an exception in the NameNode's log every second.
      if (hdfs.util().exists(stopMarker)) {
        attempt.requestStop(readGrace());
      }
    } catch (IOException error) {
      System.err.println("Could not read " + stopMarker + ": " + error);
    }
  }

  private void lookForAdvice() {
    try {
      if (attempt.isGathering() && hdfs.util().exists(advice)) {
        try (Scanner file = new Scanner(hdfs.open(advice), "UTF-8").useDelimiter("\\A")) {
          attempt.advise(new Advice(file.hasNext() ? file.next() : ""));
        }
      }
    } catch (IOException error) {
      System.err.println("Could not read " + advice + ": " + error);
    }
  }

  private double readGrace() throws IOException {
    try (Scanner marker = new Scanner(hdfs.open(stopMarker), "UTF-8")) {
      if (marker.findWithinHorizon(GRACE, 4096) != null) {
        return Double.parseDouble(marker.match().group(1));
      }
      return plan.grace;
    }
  }
}
