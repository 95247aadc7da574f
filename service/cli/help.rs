//! `brevet --help`: the commands by who uses them, and an example for each.

use clap::Command;

/// A command's name, and the arguments of its example.
type Entry = (&'static str, &'static str);

const GROUPS: [(&str, &[Entry]); 6] = [
    (
        "to start with",
        &[
            ("dev", ""),
            ("init", "--idp github --org-id 4711 --repository example/shop --issuer https://sts.example.com"),
            ("check", "--config brevet.yaml --strict"),
            ("explain", "--config brevet.yaml --target team-a/deployer --from-file company.jwt"),
            ("completions", "bash"),
        ],
    ),
    (
        "for people and jobs that need a token",
        &[
            ("login", "--server https://sts.example.com"),
            ("whoami", ""),
            ("logout", "--all"),
            ("kubeconfig", "--merge --target team-a/deployer --apiserver https://karmada.example.com:5443"),
            ("token", "--server https://sts.example.com --target team-a/deployer --from-file company.jwt"),
            ("credential", "--server https://sts.example.com --target team-a/deployer --from-github-actions"),
            ("why", "--target team-a/deployer --from-file company.jwt"),
        ],
    ),
    (
        "for whoever is on call",
        &[
            ("tokens", "--namespace team-a --state all --since 2h"),
            ("revoke", "--target team-a/deployer --reason leaked"),
            ("revocations", "--blocks"),
            ("review", "--cluster karmada --token-file token"),
            ("access", "--cluster karmada --since 7d"),
            ("followers", "--behind"),
            ("doctor", "--target team-a/deployer --kubeconfig admin.kubeconfig"),
            ("admin-token", "--config brevet.yaml"),
        ],
    ),
    (
        "for connecting clusters",
        &[
            ("setup", "--config brevet.yaml --cluster karmada --follow"),
            ("join", "member1 --mode push --karmada-context karmada --member-context member1 --host-context host"),
            ("leave", "member1 --karmada-context karmada --member-context member1 --host-context host"),
        ],
    ),
    (
        "for looking after the server",
        &[
            ("keys", "rotate"),
            ("audiences", "release team-a-db"),
            ("seal", "list --config brevet.yaml"),
            ("database", "copy --config brevet.yaml --from brevet.db"),
        ],
    ),
    (
        "that run in pods",
        &[
            ("serve", "--config brevet.yaml"),
            ("projector", "--server https://sts.example.com --from-file /var/run/brevet/jwt"),
            (
                "gate",
                "--server https://sts.example.com --cluster member1 --listen 0.0.0.0:8443 --tls-cert-file tls.crt \
                 --tls-key-file tls.key",
            ),
            ("kms", "--config kms.yaml --socket /run/brevet-kms/kms.sock"),
            ("approver", "--config approver.yaml"),
            ("cert", "--signer brevet.dev/workload --usage server --dns-name etcd-0.etcd --out /tls"),
        ],
    ),
];

/// clap has no headings for commands, so their list is written here.
pub fn arrange(mut root: Command) -> Command {
    let mut list = String::new();
    let heading = *root.get_styles().get_header();
    for (who, entries) in GROUPS {
        list += &format!("{heading}Commands {who}:{heading:#}\n");
        for (name, arguments) in entries {
            let about = root.find_subcommand(name).and_then(Command::get_about);
            list += &format!("  {name:13}{}\n", about.map(ToString::to_string).unwrap_or_default());
            let example = format!("{heading}Example:{heading:#}\n  brevet {name} {arguments}");
            root = root.mut_subcommand(name, |command| command.after_help(example.trim_end().to_owned()));
        }
        list += "\n";
    }
    root.help_template(format!(
        "{{about}}\n\n{{usage-heading}} {{usage}}\n\n{list}{heading}Options:{heading:#}\n{{options}}\n\n\
         `brevet help COMMAND` shows a command's flags and an example."
    ))
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;
    use crate::cli::Cli;

    #[test]
    fn every_command_is_listed_once_with_an_example_that_parses() {
        let entries = GROUPS.iter().flat_map(|(_, entries)| *entries);
        let mut listed = Vec::from_iter(entries.clone().map(|(name, _)| name.to_string()));
        let mut all = Vec::from_iter(Cli::command().get_subcommands().map(|command| command.get_name().to_owned()));
        listed.sort();
        all.sort();
        assert_eq!(listed, all);
        let words = entries.map(|(name, arguments)| ["brevet", name].into_iter().chain(arguments.split_whitespace()));
        let errors = words.filter_map(|words| Cli::command().try_get_matches_from(words).err());
        assert_eq!(errors.map(|error| error.to_string()).collect::<String>(), "");
    }
}
