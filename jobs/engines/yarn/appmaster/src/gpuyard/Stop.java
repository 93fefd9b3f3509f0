package gpuyard;

import java.util.Locale;
import org.apache.hadoop.yarn.api.records.FinalApplicationStatus;

/** Why an attempt began to stop, and when. */
final class Stop {
  enum Cause {
    FINISHED(FinalApplicationStatus.SUCCEEDED),
    REQUESTED(FinalApplicationStatus.KILLED),
    FAILED(FinalApplicationStatus.FAILED),
    LOST(FinalApplicationStatus.FAILED),
    REFUSED(FinalApplicationStatus.FAILED);

    final FinalApplicationStatus finalStatus;

    Cause(FinalApplicationStatus finalStatus) {
      this.finalStatus = finalStatus;
    }
  }

  final Cause cause;
  final Integer task;
  final String message;
  final double grace;
  final double at = Clock.now();

  Stop(Cause cause, Integer task, String message, double grace) {
    this.cause = cause;
    this.task = task;
    this.message = message;
    this.grace = grace;
  }

  Json toJson() {
    return new Json()
        .put("cause", cause.name().toLowerCase(Locale.ROOT))
        .put("task", task)
        .put("message", message);
  }
}
