"""Plainer names in the code. The tables, columns and indexes stay as they are, so this runs no SQL."""

import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("loops", "0027_passkeys")]

    operations = [
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.RenameModel("Purse", "AllowanceTotal"),
                migrations.AlterModelTable("allowancetotal", "loops_purse"),
                migrations.RenameModel("PurseKey", "AllowanceSecret"),
                migrations.AlterModelTable("allowancesecret", "loops_pursekey"),
                migrations.RemoveIndex("spend", "spend_by_time"),
                migrations.RenameField("spend", "purse", "total"),
                migrations.AlterField(
                    "spend",
                    "total",
                    models.ForeignKey(
                        db_column="purse_id",
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="spends",
                        to="loops.allowancetotal",
                    ),
                ),
                migrations.AddIndex("spend", models.Index(fields=["total", "sent_at"], name="spend_by_time")),
            ]
        )
    ]
