/** For a command that only prints: a reader that has seen enough, such as `head`, ends it quietly. */
export function exitWhenOutputCloses(): void {
  process.stdout.on("error", (error: NodeJS.ErrnoException) => {
    if (error.code !== "EPIPE") console.error(`nodeimage: cannot write the output: ${error.message}`);
    process.exit(error.code === "EPIPE" ? 0 : 1);
  });
}
