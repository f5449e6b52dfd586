/** For every command: output that is lost is a failure, but a reader that has left does not stop the work. */
export function reportOutputErrors(): void {
  process.stderr.on("error", () => {});
  process.stdout.on("error", (error: NodeJS.ErrnoException) => {
    if (error.code === "EPIPE") return;
    console.error(`nodeimage: cannot write the output: ${error.message}`);
    process.exit(1);
  });
}

/** For a command that only prints: a reader that has seen enough, such as `head`, ends it quietly. */
export function exitWhenOutputCloses(): void {
  process.stdout.on("error", () => process.exit(0));
}
