/** `%H` is systemd's name for the host. */
const defaultArguments = "daemon --node-name %H";

/** systemd refuses these in a program's path, however they are quoted. */
export function checkUnitPath(path: string): void {
  if (/["'\\\p{Cc}]/u.test(path)) {
    throw new Error(`systemd cannot start ${JSON.stringify(path)}: choose a --dir with no quote or backslash`);
  }
}

export function unitFile(launcher: string, args: readonly string[], uid: number): string {
  // Variables are expanded in arguments, but not in the program's path.
  const words = args.map((arg) => quote(arg.split("$").join("$$")));
  return `[Unit]
Description=nodeimage agent
Wants=network-online.target
After=network-online.target
StartLimitIntervalSec=0

[Service]
ExecStart=${quote(launcher)} ${words.join(" ") || defaultArguments}
User=${uid}
Restart=always
RestartSec=2
# Only the launcher is stopped, and it stops the agent. Pods run on, and the next agent adopts them.
KillMode=process
OOMPolicy=continue
Delegate=yes
TasksMax=infinity
LimitNOFILE=1048576
TimeoutStopSec=45

[Install]
WantedBy=multi-user.target
`;
}

/** See "Quoting" in systemd.syntax(7). */
function quote(word: string): string {
  const literal = word.replaceAll("%", "%%");
  return /^[\w%$@+=:,./-]+$/.test(literal) ? literal : JSON.stringify(literal);
}
