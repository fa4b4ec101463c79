"""The first schema."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

_BIG = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
_TIME = sa.DateTime(timezone=True)


def upgrade() -> None:
    op.create_table(
        "blobs",
        sa.Column("digest", sa.String(), nullable=False),
        sa.Column("size", _BIG, nullable=False),
        sa.Column("free_after", _TIME, nullable=True),
        sa.PrimaryKeyConstraint("digest", name=op.f("pk_blobs")),
    )
    op.create_index(op.f("ix_blobs_free_after"), "blobs", ["free_after"], unique=False)
    op.create_table(
        "owners",
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("created_at", _TIME, nullable=False),
        sa.PrimaryKeyConstraint("name", name=op.f("pk_owners")),
    )
    op.create_table(
        "api_keys",
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("owner", sa.String(), nullable=False),
        sa.Column("sha256", sa.String(), nullable=False),
        sa.Column("created_at", _TIME, nullable=False),
        sa.Column("revoked_at", _TIME, nullable=True),
        sa.ForeignKeyConstraint(["owner"], ["owners.name"], name=op.f("fk_api_keys_owner")),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_api_keys")),
        sa.UniqueConstraint("sha256", name=op.f("uq_api_keys_sha256")),
    )
    op.create_table(
        "blob_chunks",
        sa.Column("digest", sa.String(), nullable=False),
        sa.Column("number", _BIG, nullable=False),
        sa.Column("data", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(
            ["digest"], ["blobs.digest"], name=op.f("fk_blob_chunks_digest"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("digest", "number", name=op.f("pk_blob_chunks")),
    )
    op.create_table(
        "jobs",
        sa.Column("number", _BIG, nullable=False),
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("owner", sa.String(), nullable=False),
        sa.Column("kind", sa.String(), nullable=False),
        sa.Column("status", sa.String(), nullable=False),
        sa.Column("idempotency_key", sa.String(), nullable=True),
        sa.Column("request_sha256", sa.String(), nullable=False),
        sa.Column("filename", sa.String(), nullable=True),
        sa.Column("spec", sa.JSON(), nullable=False),
        sa.Column("plan", sa.JSON(), nullable=False),
        sa.Column("result", sa.JSON(), nullable=True),
        sa.Column("error", sa.String(), nullable=True),
        sa.Column("warnings", sa.JSON(), nullable=False),
        sa.Column("resumed_from", sa.Double(), nullable=False),
        sa.Column("created_at", _TIME, nullable=False),
        sa.Column("started_at", _TIME, nullable=True),
        sa.Column("ended_at", _TIME, nullable=True),
        sa.ForeignKeyConstraint(["owner"], ["owners.name"], name=op.f("fk_jobs_owner")),
        sa.PrimaryKeyConstraint("number", name=op.f("pk_jobs")),
        sa.UniqueConstraint("id", name=op.f("uq_jobs_id")),
        sa.UniqueConstraint("owner", "idempotency_key", name=op.f("uq_jobs_owner_idempotency_key")),
    )
    op.create_index(op.f("ix_jobs_ended_at"), "jobs", ["ended_at"], unique=False)
    op.create_index(op.f("ix_jobs_owner_kind_number"), "jobs", ["owner", "kind", "number"], unique=False)
    op.create_index(
        op.f("ix_jobs_owner_status_kind_number"), "jobs", ["owner", "status", "kind", "number"], unique=False
    )
    op.create_table(
        "clouds",
        sa.Column("job_id", sa.String(), nullable=False),
        sa.Column("position", _BIG, nullable=False),
        sa.Column("run", _BIG, nullable=False),
        sa.Column("sample", sa.JSON(), nullable=False),
        sa.Column("clean_digest", sa.String(), nullable=True),
        sa.Column("adversarial_digest", sa.String(), nullable=True),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], name=op.f("fk_clouds_job_id"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("job_id", "position", "run", name=op.f("pk_clouds")),
    )
    op.create_table(
        "holdings",
        sa.Column("job_id", sa.String(), nullable=False),
        sa.Column("digest", sa.String(), nullable=False),
        sa.ForeignKeyConstraint(["digest"], ["blobs.digest"], name=op.f("fk_holdings_digest")),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], name=op.f("fk_holdings_job_id"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("job_id", "digest", name=op.f("pk_holdings")),
    )
    op.create_index(op.f("ix_holdings_digest"), "holdings", ["digest"], unique=False)
    op.create_table(
        "scores",
        sa.Column("job_id", sa.String(), nullable=False),
        sa.Column("position", _BIG, nullable=False),
        sa.Column("run", _BIG, nullable=False),
        sa.Column("number", _BIG, nullable=False),
        sa.Column("model", sa.String(), nullable=False),
        sa.Column("defense", sa.String(), nullable=True),
        sa.Column("success", sa.Boolean(), nullable=True),
        sa.Column("evaluation", sa.JSON(), nullable=False),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], name=op.f("fk_scores_job_id"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("job_id", "position", "run", "number", name=op.f("pk_scores")),
    )
    op.create_table(
        "shapes",
        sa.Column("job_id", sa.String(), nullable=False),
        sa.Column("position", _BIG, nullable=False),
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("label", sa.String(), nullable=True),
        sa.Column("split", sa.String(), nullable=True),
        sa.Column("digest", sa.String(), nullable=True),
        sa.Column("error", sa.String(), nullable=True),
        sa.Column("adversarial_digest", sa.String(), nullable=True),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], name=op.f("fk_shapes_job_id"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("job_id", "position", name=op.f("pk_shapes")),
    )
    op.create_table(
        "tasks",
        sa.Column("id", _BIG, nullable=False),
        sa.Column("job_id", sa.String(), nullable=False),
        sa.Column("status", sa.String(), nullable=False),
        sa.Column("priority", _BIG, nullable=False),
        sa.Column("stage", _BIG, nullable=False),
        sa.Column("step", sa.JSON(), nullable=False),
        sa.Column("cost", sa.Double(), nullable=False),
        sa.Column("progress", sa.Double(), nullable=False),
        sa.Column("lease", sa.String(), nullable=True),
        sa.Column("leased_until", _TIME, nullable=True),
        sa.Column("worker", sa.String(), nullable=True),
        sa.Column("crashes", _BIG, nullable=False),
        sa.Column("seconds", sa.Double(), nullable=True),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], name=op.f("fk_tasks_job_id"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_tasks")),
    )
    op.create_index(
        op.f("ix_tasks_job_id_status_stage"), "tasks", ["job_id", "status", "stage"], unique=False
    )
    op.create_index(op.f("ix_tasks_status_priority_id"), "tasks", ["status", "priority", "id"], unique=False)
    op.create_table(
        "versions",
        sa.Column("owner", sa.String(), nullable=False),
        sa.Column("kind", sa.String(), nullable=False),
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("number", _BIG, nullable=False),
        sa.Column("job_id", sa.String(), nullable=True),
        sa.ForeignKeyConstraint(
            ["job_id"], ["jobs.id"], name=op.f("fk_versions_job_id"), ondelete="SET NULL"
        ),
        sa.ForeignKeyConstraint(["owner"], ["owners.name"], name=op.f("fk_versions_owner")),
        sa.PrimaryKeyConstraint("owner", "kind", "name", "number", name=op.f("pk_versions")),
        sa.UniqueConstraint("job_id", name=op.f("uq_versions_job_id")),
    )
    op.execute("INSERT INTO owners (name, created_at) VALUES ('local', CURRENT_TIMESTAMP)")
