//! The flags of `brevet join`.

use std::path::PathBuf;

use crate::{
    cli::{doctor::Optional, fleet::access::Access},
    domain::time::Span,
    server::members::Mode,
};

#[derive(clap::Args)]
#[command(
    group = clap::ArgGroup::new("the-member").args(["member_kubeconfig", "member_context"]).required(true).multiple(true),
)]
pub struct Options {
    /// The member's name, in Karmada and in Brevet
    pub name: String,
    /// Whether Karmada calls the member (push), or an agent in the member calls Karmada (pull)
    #[arg(long, value_enum)]
    pub mode: Mode,
    /// Show the plan, and change nothing
    #[arg(long, conflicts_with = "out")]
    pub dry_run: bool,
    /// Write the member's file and the manifests to this folder, and change nothing else
    #[arg(long, value_name = "FOLDER")]
    pub out: Option<PathBuf>,
    /// With --out, replace files that differ
    #[arg(long, requires = "out")]
    pub force: bool,
    /// The namespace of Karmada's pods, if the host cluster runs several control planes
    #[arg(long, value_name = "NAME")]
    pub karmada_namespace: Option<String>,
    /// Brevet's URL, as the member's pods reach it [default: Brevet's issuer]
    #[arg(long, value_name = "URL")]
    pub brevet_url: Option<String>,
    /// Brevet's image, for the member's pods [default: the one that runs in the host cluster]
    #[arg(long)]
    pub image: Option<String>,
    /// Leave these checks out
    #[arg(long, value_name = "CHECK", value_enum, value_delimiter = ',')]
    pub skip: Vec<Optional>,

    /// The member's URL, as Karmada reaches it [default: that of its Cluster, or else of its kubeconfig]
    #[arg(long, help_heading = "Push", value_name = "URL")]
    pub member_url: Option<String>,
    /// The CA of that URL [default: its kubeconfig's]
    #[arg(long, help_heading = "Push", value_name = "FILE")]
    pub member_ca_file: Option<PathBuf>,
    /// Whether to run `brevet gate` in the member [default: unless its apiserver asks Brevet about tokens]
    #[arg(long, help_heading = "Push", value_name = "WHEN", value_enum)]
    pub gate: Option<When>,
    /// The gate's URL, as Karmada reaches it [default: the address of its Service]
    #[arg(long, help_heading = "Push", value_name = "URL")]
    pub gate_url: Option<String>,
    /// The type of the gate's Service [default: LoadBalancer]
    #[arg(long, help_heading = "Push", value_name = "TYPE", value_parser = ["LoadBalancer", "ClusterIP"])]
    pub gate_service: Option<String>,
    /// How long a member's permanent tokens outlast the switch to Brevet's [default: 6m]
    #[arg(long, help_heading = "Push", value_name = "DURATION")]
    pub overlap: Option<Span>,

    /// The control plane's URL, as the agent reaches it [default: the agent's present one, or else --kubeconfig's]
    #[arg(long, help_heading = "Pull", value_name = "URL")]
    pub agent_server: Option<String>,
    /// The CA of that URL [default: likewise]
    #[arg(long, help_heading = "Pull", value_name = "FILE")]
    pub agent_ca_file: Option<PathBuf>,
    /// karmada-agent's image [default: the present one, or else the one that matches the host's Karmada]
    #[arg(long, help_heading = "Pull", value_name = "IMAGE")]
    pub agent_image: Option<String>,
    /// How Brevet gets the keys of the member's service-account tokens [default: discovery, if Brevet can reach it]
    #[arg(long, help_heading = "Pull", value_name = "HOW", value_enum)]
    pub keys: Option<Keys>,
    /// A trust in Brevet's config that has those keys already, as the host cluster's does
    #[arg(long, help_heading = "Pull", value_name = "NAME", conflicts_with = "keys")]
    pub trust: Option<String>,

    #[command(flatten)]
    pub placement: PlacementFlags,
    #[command(flatten, next_help_heading = "Options")]
    pub access: Access,
}

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Placement")]
pub struct PlacementFlags {
    /// Only these namespaces may place work on the member; * matches any part of a name [default: as it is now, or all]
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    pub namespaces: Option<Vec<String>>,
    /// The cluster-scoped objects that may be placed on such a member [default: as it is now, or none]
    #[arg(long, value_name = "KIND.GROUP[/NAME]", value_delimiter = ',')]
    pub cluster_scoped: Option<Vec<String>>,
    /// Brevet's URL, as the control plane's apiserver reaches it [default: as it is now, or Brevet's issuer]
    #[arg(long, value_name = "URL")]
    pub webhook_url: Option<String>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum When {
    Always,
    Never,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Keys {
    /// From the member's issuer, again and again
    Discovery,
    /// A copy beside the member's file, which `join` refreshes
    Copy,
}

impl Options {
    /// A flag that belongs to the other mode, and would be ignored.
    pub fn misplaced_flag(&self) -> Option<&'static str> {
        let push = [
            ("--member-url", self.member_url.is_some()),
            ("--member-ca-file", self.member_ca_file.is_some()),
            ("--gate", self.gate.is_some()),
            ("--gate-url", self.gate_url.is_some()),
            ("--gate-service", self.gate_service.is_some()),
            ("--overlap", self.overlap.is_some()),
        ];
        let pull = [
            ("--agent-server", self.agent_server.is_some()),
            ("--agent-ca-file", self.agent_ca_file.is_some()),
            ("--agent-image", self.agent_image.is_some()),
            ("--keys", self.keys.is_some()),
            ("--trust", self.trust.is_some()),
        ];
        let others = if self.mode == Mode::Push { &pull[..] } else { &push[..] };
        others.iter().find(|(_, is_given)| *is_given).map(|(flag, _)| *flag)
    }
}
