/** Call it before loading a command that works on the machine itself. */
export function requireLinux(command: string): void {
  if (process.platform !== "linux") throw new Error(`"${command}" runs only on Linux`);
}
