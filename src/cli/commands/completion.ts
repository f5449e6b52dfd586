import { Argument, type Command } from "commander";

/** Each passes the words up to the cursor to `nodeimage __complete`: see ../completion/answer.ts. */
const scripts = {
  // COMP_WORDS would split a word at "=".
  bash: `_nodeimage() {
  local line typed=\${COMP_LINE:0:COMP_POINT} words
  read -ra words <<<"$typed"
  [[ $typed == *[[:space:]] ]] && words+=("")
  COMPREPLY=()
  while IFS=$'\\t' read -r line _; do
    case $line in
      :0) compopt -o default ;;
      :*) ;;
      *) COMPREPLY+=("$line") ;;
    esac
  done < <(nodeimage __complete "\${words[@]:1}" 2>/dev/null)
}
complete -F _nodeimage nodeimage`,

  zsh: `#compdef nodeimage
_nodeimage() {
  local -a lines
  lines=("\${(@f)$(nodeimage __complete "\${(@Q)words[2,CURRENT-1]}" "$PREFIX" 2>/dev/null)}")
  compset -P 1 '--[^=]#='
  if [[ $lines[-1] == :0 ]]; then
    _files
  else
    lines=("\${(@)lines[1,-2]/$'\\t'/:}")
    _describe nodeimage lines
  fi
}
if [[ $funcstack[1] == _nodeimage ]]; then _nodeimage; else compdef _nodeimage nodeimage; fi`,

  fish: `function __nodeimage_complete
    set -l typed (commandline -ct)
    set -l flag (string match -r -- '^--[^=]+=' "$typed")
    set -l lines (nodeimage __complete (commandline -opc)[2..] "$typed" 2>/dev/null)
    if test "$lines[-1]" = :0
        set lines (__fish_complete_path (string replace -r -- '^--[^=]+=' '' "$typed"))
    else
        set -e lines[-1]
    end
    string join -- \\n "$flag"$lines
end
complete -c nodeimage -f -a '(__nodeimage_complete)'`,
};

export function define(command: Command): void {
  command
    .description(
      'Prints a script that completes commands, flags and names. Load it with "source <(nodeimage completion bash)".',
    )
    .addArgument(new Argument("<shell>", "the shell to complete in").choices(Object.keys(scripts)))
    .action((shell: keyof typeof scripts) => console.log(scripts[shell]));
}
