"""Commands that deploy programs and list them."""

from typing import Annotated, Any, Literal

from cell_engine import checks, keys
from cell_engine.acts import act_named
from cell_engine.answers import Answer, OpenRow, Row
from cell_engine.code import compile_code
from cell_engine.commands.base import Holder, Progress, Request, StoreCommand
from cell_engine.commands.control import Imports, Migration, Source
from cell_engine.programs import deploying, versions
from cell_engine.programs.versions import Version
from cell_engine.rounds.acts import shown_grants
from cell_engine.rules import grants
from cell_engine.rules.terms import require_within_terms
from cell_engine.rules.upgrading import compile_migration
from cell_model.errors import Conflict

Kind = Literal["actor", "workflow"]
Acts = Annotated[list[str] | None, "With neither `allow` nor `ask`, the latest version's grants carry over."]


class ProgramRow(Row):
    """A version of a program."""

    program: str
    version: int
    kind: Kind
    grants: dict[str, str]
    steps: int
    keep: str | None
    file: str
    code: str | None
    migrates: bool
    replaces: int | None
    at: int


def describe(version: Version) -> ProgramRow:
    return ProgramRow(
        program=version.program,
        version=version.number,
        kind="workflow" if version.is_workflow else "actor",
        grants=shown_grants(version.grants),
        steps=version.steps,
        keep=deploying.duration_text(version.keep),
        file=version.code.file,
        code=version.code.source.hex() or None,
        migrates=version.migration is not None,
        replaces=version.replaces,
        at=version.at,
    )


class Deployed(Answer):
    """A program's latest version after `deploy`, with the acts that its code uses and lacks."""

    program: str
    version: int
    changed: bool
    kind: Kind
    grants: dict[str, str]
    steps: int
    keep: str | None
    file: str
    code: str | None
    migrates: bool
    replaces: int | None
    at: int
    ungranted: list[str]


class DeployTerms(StoreCommand[Any]):
    """What `deploy` and its dry run are given."""

    role = "admin"

    source: Source
    name: str
    file: str = "<source>"
    allow: Acts = None
    ask: Acts = None
    steps: int | None = None
    migrate: Migration = None
    replaces: Annotated[int | None, "The version whose migration `migrate` corrects."] = None
    keep: Annotated[str | None, "How long a retired cell is kept, such as 30d, or `forever`."] = None
    imports: Imports = None

    def proposal(self) -> deploying.Proposal:
        name, compiled = versions.check_name(self.name), compile_code(self.source, self.file, self.imports)
        migration = None if self.migrate is None else compile_migration(self.migrate)
        contents: dict[bytes, bytes] = {}
        for each in filter(None, (compiled, migration)):
            contents |= {each.code.source: each.source, each.code.program: each.lowered}
        return deploying.Proposal(
            program=name,
            is_workflow=compiled.program.is_workflow,
            code=compiled.code,
            contents=contents,
            grants=None if self.allow is None and self.ask is None else grants.table(self.allow or (), self.ask or ()),
            steps=None if self.steps is None else checks.count(self.steps, "the step limit", 1),
            keep=None if self.keep is None else checks.text(self.keep, "`keep`"),
            migration=migration.code if migration else None,
            replaces=None if self.replaces is None else checks.count(self.replaces, "`replaces`", 1),
        )

    def ungranted(self, version: Version) -> list[str]:
        used = compile_code(self.source, self.file, self.imports).program.acts
        return [act for act in used if act not in version.grants and act_named(act).needs_grant]


class Deploy(DeployTerms, StoreCommand[Deployed], name="deploy"):
    """Deploy code as a program's next version. The same terms again change nothing."""

    def run(self, holder: Holder, request: Request, progress: Progress | None) -> Deployed:
        space = keys.space(request.tenant)
        version, is_new = deploying.deploy(holder.store, space, self.proposal(), holder.clock(), request.confined)
        fields = {"program": version.program, "version": version.number, "changed": is_new, **describe(version)}
        return Deployed(**fields, ungranted=self.ungranted(version))


class CellDifference(OpenRow):
    """How one past event would have gone otherwise, or with no `event`, how a migration would fault on the state."""

    cell: str
    name: str
    index: int
    event: str | None
    what: str


class FleetRehearsal(Answer):
    """How the past of a program's cells would have gone on its next version. It lists up to 100 differences."""

    program: str
    version: int
    changed: bool
    dry_run: bool
    cells: int
    events: int
    different: int
    held_back: int
    differences: list[CellDifference]
    ungranted: list[str]


class TryDeploy(DeployTerms, StoreCommand[FleetRehearsal], name="try_deploy"):
    """Replay the past events of a program's cells on new code, and list where they would differ. Nothing changes."""

    def run(self, holder: Holder, request: Request, progress: Progress | None) -> FleetRehearsal:
        from cell_engine.programs.rehearsing import Candidate, rehearse_fleet  # Most commands never need it.

        space, proposal, now = keys.space(request.tenant), self.proposal(), holder.clock()
        with holder.store.snapshot() as reader:
            latest = versions.latest(reader, space, self.name)
            if latest and not latest.code.program:
                raise Conflict(f"the program {self.name!r} is in Python, so a dry run cannot replay its past on rune")
            version = deploying.next_version(reader, space, latest, proposal, now)
            if request.confined:
                require_within_terms(deploying.scratch_turn(reader, space, version, proposal.contents))
            migration = None if self.migrate is None else compile_migration(self.migrate)
            candidate = Candidate(
                version, version is not latest, compile_code(self.source, self.file, self.imports), migration
            )
            rehearsal = rehearse_fleet(reader, space, candidate, now, progress)
        return FleetRehearsal(
            program=version.program,
            version=version.number,
            changed=candidate.is_new,
            dry_run=True,
            **rehearsal._asdict(),
            ungranted=self.ungranted(version),
        )


class ProgramList(Answer):
    """Programs by name, or the versions of one, oldest first."""

    programs: list[ProgramRow]


class ListPrograms(StoreCommand[ProgramList], name="programs"):
    """The latest version of each of the tenant's programs, or every version of one."""

    role = "reader"
    route = "GET /programs"

    program: Annotated[str | None, "Every version of this program."] = None

    def run(self, holder: Holder, request: Request, progress: Progress | None) -> ProgramList:
        store, space = holder.store, keys.space(request.tenant)
        if self.program is None:
            return ProgramList(programs=[describe(version) for _, version in versions.all_programs(store, space)])
        versions.require_latest(store, space, self.program)
        return ProgramList(programs=list(map(describe, versions.versions_after(store, space, self.program, 0))))
